// Run it with: lodger run --nodes 3 -- go test -count=1 ./...
package example

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"
)

func kubectl(t *testing.T, arguments ...string) []string {
	t.Helper()
	var complaints strings.Builder
	command := exec.Command("kubectl", arguments...)
	command.Stderr = &complaints
	output, err := command.Output()
	if err != nil {
		t.Fatalf("kubectl %v: %v\n%s", arguments, err, &complaints)
	}
	return strings.Fields(string(output))
}

func TestPodsLeaveAFailedNode(t *testing.T) {
	if os.Getenv("LODGER_TENANT") == "" {
		t.Fatal("this test changes its cluster, so start it with `lodger run`")
	}
	nodesOfPods := func() []string {
		return kubectl(t, "get", "pods", "--selector=app=web", "--output=jsonpath={.items[*].spec.nodeName}")
	}
	kubectl(t, "create", "deployment", "web", "--image=web:1", "--replicas=3")
	kubectl(t, "rollout", "status", "deployment/web", "--timeout=30s")
	failed := nodesOfPods()[0]

	kubectl(t, "annotate", "node", failed, "lodger.dev/failure=Unreachable")
	// Without this taint, the pods would stay for five minutes.
	kubectl(t, "taint", "node", failed, "node.kubernetes.io/out-of-service:NoExecute")

	deadline := time.Now().Add(30 * time.Second)
	for nodes := nodesOfPods(); len(nodes) != 3 || slices.Contains(nodes, failed); nodes = nodesOfPods() {
		if time.Now().After(deadline) {
			t.Fatalf("after %s failed, the pods are on %v", failed, nodes)
		}
		time.Sleep(50 * time.Millisecond)
	}
}
