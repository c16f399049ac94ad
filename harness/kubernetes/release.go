package kubernetes

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strings"
	"time"

	"loglane/harness/wait"
)

const (
	chart = "deploy/helm/loglane"
	// name is that of the release, its service and its namespace.
	name = "loglane"
	// domain holds the namespace's services. It stands in for the domain of their load balancers.
	domain  = name + ".svc.cluster.local"
	timeout = "--timeout=5m"
	// statusPause spares the machine: each look starts two programs.
	statusPause = 2 * time.Second
)

func run(ctx context.Context, input, program string, args ...string) (string, error) {
	command := exec.CommandContext(ctx, program, append([]string{"--namespace", name}, args...)...)
	var complaint bytes.Buffer
	command.Stdin, command.Stderr = strings.NewReader(input), &complaint
	output, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("%v: %w\n%s%s", command, err, output, &complaint)
	}
	return string(output), nil
}

// kubectl runs each of these space-separated commands, and returns what the last has printed.
func kubectl(ctx context.Context, commands ...string) (output string, err error) {
	for _, command := range commands {
		if output, err = run(ctx, "", "kubectl", strings.Fields(command)...); err != nil {
			break
		}
	}
	return output, err
}

// helm installs or upgrades the release with these further values.
func helm(ctx context.Context, values ...string) error {
	_, err := run(ctx, "", "helm", "upgrade", "--install", name, chart, "--reuse-values", "--wait", timeout, "--set", strings.Join(values, ","))
	return err
}

func pod(ordinal int) string { return fmt.Sprint(name, "-", ordinal) }

// podIDs changes when one of these pods is replaced, or its container starts again.
func podIDs(ctx context.Context, ordinals ...int) (string, error) {
	command := "get pod --output jsonpath={..containerStatuses[*].containerID}"
	for _, ordinal := range ordinals {
		command += " " + pod(ordinal)
	}
	return kubectl(ctx, command)
}

// awaitLog waits for a pod to log this text.
func awaitLog(ctx context.Context, ordinal int, text string) error {
	return wait.Until(ctx, fmt.Sprintf("%s to log %q", pod(ordinal), text), func(ctx context.Context) error {
		logged, err := kubectl(ctx, "logs "+pod(ordinal))
		if err == nil && !strings.Contains(logged, text) {
			err = errors.New(logged)
		}
		return err
	})
}

// secret returns the contents of one of the release's secrets, by the end of its name.
func secret(ctx context.Context, suffix string) (map[string][]byte, error) {
	var data map[string][]byte
	output, err := kubectl(ctx, "get secret --output jsonpath={.data} "+name+"-"+suffix)
	if err == nil {
		err = json.Unmarshal([]byte(output), &data)
	}
	return data, err
}

// login is what a client is given once, and goes on using.
type login struct {
	tls            *tls.Config
	user, password string
}

func newLogin(ctx context.Context, user string) (login, error) {
	certificate, noCertificate := secret(ctx, "tls")
	password, noPassword := secret(ctx, user)
	authorities := x509.NewCertPool()
	authorities.AppendCertsFromPEM(certificate["ca.crt"])
	return login{&tls.Config{RootCAs: authorities}, user, string(password["password"])}, errors.Join(noCertificate, noPassword)
}

// scrape fails unless /metrics, by way of the service, has this text.
func (l login) scrape(ctx context.Context, text string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+name+"."+domain+":9095/metrics", nil)
	if err != nil {
		return err
	}
	request.SetBasicAuth(l.user, l.password)
	response, err := (&http.Transport{TLSClientConfig: l.tls.Clone(), DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	if err == nil && (response.StatusCode != http.StatusOK || !bytes.Contains(page, []byte(text))) {
		err = fmt.Errorf("%s, without %q", response.Status, text)
	}
	return err
}

// status is a part of what `loglane cluster status` prints.
type status struct {
	UnderReplicated int `json:"under_replicated_partitions"`
	Moves           int
	Rebalancing     bool
	Nodes           []struct {
		Node struct {
			ID   int
			Rack string
		}
		Alive             bool
		Replicas, Leaders int
	}
}

// settle waits until the cluster has just these nodes, each ready, in sync and leading its share.
func settle(ctx context.Context, ids ...int) error {
	if _, err := kubectl(ctx, "rollout status statefulset/"+name+" "+timeout); err != nil {
		return err
	}
	return wait.Until(ctx, fmt.Sprint("nodes ", ids, " to settle"), func(ctx context.Context) error {
		output, err := kubectl(ctx, "exec "+pod(1)+" -- loglane cluster status --output json")
		if err != nil {
			return err
		}
		var s status
		if err := json.Unmarshal([]byte(output), &s); err != nil {
			return err
		}
		settled := len(s.Nodes) == len(ids) && s.UnderReplicated == 0 && s.Moves == 0 && !s.Rebalancing
		for i, node := range s.Nodes {
			settled = settled && node.Node.ID == ids[i] && node.Node.Rack == "north" && node.Alive && node.Leaders > 0
		}
		if !settled {
			return errors.Join(fmt.Errorf("%+v", s), wait.Sleep(ctx, statusPause))
		}
		return nil
	})
}
