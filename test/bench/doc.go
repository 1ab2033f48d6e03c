// Package bench owns the end-to-end benchmarks: how fast a backlog drains, and
// how memory answers to the size of a transaction. Run them with make bench.
// Each starts its own servers, with Apache Kafka, and checks what arrived.
//
// BENCH_ROWS scales them; the default is 1000000.
package bench
