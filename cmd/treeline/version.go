package main

func version() string { return "unreleased" }
