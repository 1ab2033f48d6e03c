// Package deploy checks the Dockerfile, the Compose file and the Helm chart, as far as that goes without running a container.
package deploy
