// Package kubernetes puts the Helm chart through its life under load, in the cluster that deploy/test/cluster starts.
package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"log"
	"reflect"
	"strings"
	"time"
)

// Run installs the chart, and then upgrades, damages, grows, shrinks and reinstalls the release.
func Run(ctx context.Context) error {
	started := time.Now()
	admin, err := install(ctx)
	if err != nil {
		return err
	}
	l, err := startLoad(ctx, admin)
	if err != nil {
		return err
	}
	three, four, five := []int{0, 1, 2}, []int{0, 1, 2, 1003}, []int{0, 1, 2, 3, 4}
	for _, step := range []struct {
		name  string
		do    func(context.Context) error
		nodes []int
	}{
		{"install", l.useDefaults, three},
		{"rolling upgrade, to no io_uring", l.upgradeWithoutRing, three},
		{"rolling upgrade, to the profile with io_uring, monitoring and external access", upgradeWithRing, three},
		{"deleted pod", deletePod, three},
		{"pod deleted while another is away", l.deleteNeededPod, three},
		{"lost volume of a founder", loseVolume(0), three},
		{"scale to five", scale(5), five},
		{"lost volume of a node that joined", loseVolume(4), five},
		{"scale to three, refused", refuseShrinking, five},
		{"scale to three", scale(3), three},
		{"scale to four, on new volumes", growAgain, four},
		{"uninstall and install", reinstall, four},
	} {
		err := step.do(ctx)
		if err == nil {
			err = errors.Join(settle(ctx, step.nodes...), l.flow(ctx))
		}
		if err != nil {
			return fmt.Errorf("%s: %w", step.name, err)
		}
		log.Printf("ok: %s in %.0f s; a write took at most %.1f s", step.name, time.Since(started).Seconds(), l.takeLongest().Seconds())
		started = time.Now()
	}
	verdict, err := l.verify(ctx)
	if err == nil {
		log.Print("ok: ", verdict)
	}
	return err
}

// install changes only what five nodes on one small machine need changed.
func install(ctx context.Context) (login, error) {
	_, err := kubectl(ctx, "create namespace "+name, "label namespace "+name+" pod-security.kubernetes.io/enforce=restricted")
	if err == nil {
		err = helm(ctx, "resources.requests.cpu=100m", "resources.limits.cpu=1", "resources.requests.memory=512Mi",
			"resources.limits.memory=512Mi", "restart.pauseSeconds=2")
	}
	if err != nil {
		return login{}, err
	}
	return newLogin(ctx, "admin")
}

func (l *load) useDefaults(ctx context.Context) error {
	if err := awaitLog(ctx, 0, "cores=1 threads=1 memory_budget_bytes=268435456"); err != nil {
		return err
	}
	if err := (login{l.login.tls, "admin", "wrong"}).scrape(ctx, ""); err == nil || !strings.Contains(err.Error(), "401") {
		return fmt.Errorf("a wrong password got: %v", err)
	}
	if _, err := run(ctx, "hello\n", "kubectl", "exec", "--stdin", pod(0), "--", "loglane", "produce", "greetings"); err != nil {
		return err
	}
	read, err := kubectl(ctx, "exec "+pod(2)+" -- loglane consume greetings --group readers --count 1")
	if err == nil && read != "hello\n" {
		err = fmt.Errorf("read %q over gRPC", read)
	}
	return err
}

func (l *load) upgradeWithoutRing(ctx context.Context) error {
	secrets := func() (all []map[string][]byte, err error) {
		for _, suffix := range []string{"admin", "tls", "tls-ca", "peer-tls", "peer-tls-ca"} {
			data, missing := secret(ctx, suffix)
			all, err = append(all, data), errors.Join(err, missing)
		}
		return all, err
	}
	before, err := secrets()
	if err != nil {
		return err
	}
	if err := helm(ctx, "image.tag=next", "seccompProfile=no-io-uring.json"); err != nil {
		return err
	}
	if after, err := secrets(); err != nil || !reflect.DeepEqual(before, after) {
		return errors.Join(errors.New("the upgrade changed a secret"), err)
	}
	return l.login.scrape(ctx, `loglane_io_backend{backend="plain"} 1`)
}

// upgradeWithRing also gives the certificate new names, under the authority that the clients have.
func upgradeWithRing(ctx context.Context) error {
	err := helm(ctx, "seccompProfile=loglane.json", "external.enabled=true", "external.type=ClusterIP", "external.domain="+domain,
		"monitoring.serviceMonitor=true", "monitoring.alerts=true", "monitoring.dashboard=true", "settings.num.partitions=3")
	if err != nil {
		return err
	}
	prometheus, err := newLogin(ctx, "prometheus")
	if err != nil {
		return err
	}
	return prometheus.scrape(ctx, `loglane_io_backend{backend="io_uring"} 1`)
}

func deletePod(ctx context.Context) error {
	_, err := kubectl(ctx, "delete pod "+pod(1)+" "+timeout)
	return err
}

// deleteNeededPod keeps one pod from being scheduled. A second must go on serving until that is back.
func (l *load) deleteNeededPod(ctx context.Context) error {
	if _, err := kubectl(ctx, "cordon machine", "delete pod "+pod(0)+" "+timeout, "delete pod --wait=false "+pod(2)); err != nil {
		return err
	}
	if err := errors.Join(awaitLog(ctx, 2, "not stopping until"), l.flow(ctx)); err != nil {
		return err
	}
	_, err := kubectl(ctx, "uncordon machine", "delete pod "+pod(2)+" --timeout=2m")
	return err
}

func loseVolume(ordinal int) func(context.Context) error {
	return func(ctx context.Context) error {
		volume := "get pvc --output jsonpath={.spec.volumeName} data-" + pod(ordinal)
		old, err := kubectl(ctx, volume)
		if err != nil {
			return err
		}
		now, err := kubectl(ctx, "delete pvc --wait=false data-"+pod(ordinal), "delete pod "+pod(ordinal)+" "+timeout,
			"wait --for create pod/"+pod(ordinal), "wait --for condition=Ready pod/"+pod(ordinal)+" "+timeout, volume)
		if err == nil && now == old {
			err = errors.New("the pod has its old volume")
		}
		return err
	}
}

func scale(replicas int) func(context.Context) error {
	return func(ctx context.Context) error {
		before, err := podIDs(ctx, 0, 1, 2)
		if err != nil {
			return err
		}
		if err := helm(ctx, fmt.Sprint("replicas=", replicas)); err != nil {
			return err
		}
		if after, err := podIDs(ctx, 0, 1, 2); err != nil || after != before {
			return errors.Join(errors.New("a pod that stays was restarted"), err)
		}
		return nil
	}
}

// refuseShrinking lowers the count below the replicas of a topic. The first of the two drains begins, and is taken back.
func refuseShrinking(ctx context.Context) error {
	topics := "exec " + pod(0) + " -- loglane topic "
	if _, err := kubectl(ctx, topics+"create wide --replication-factor 4"); err != nil {
		return err
	}
	if helm(ctx, "replicas=3") == nil {
		return errors.New("the upgrade went ahead")
	}
	if why, err := kubectl(ctx, "logs job/"+name+"-drain"); err != nil || !strings.Contains(why, "wide") {
		return errors.Join(fmt.Errorf("the job does not name the topic: %q", why), err)
	}
	_, err := kubectl(ctx, topics+"delete wide")
	return err
}

// growAgain also shows that shrinking has kept the volumes: deleting them would fail otherwise.
func growAgain(ctx context.Context) error {
	if _, err := kubectl(ctx, "delete pvc data-"+pod(3)+" data-"+pod(4)+" "+timeout); err != nil {
		return err
	}
	return scale(4)(ctx)
}

// reinstall leaves the clients with the password and the authority that they were first given.
func reinstall(ctx context.Context) error {
	values, err := run(ctx, "", "helm", "get", "values", name, "--output", "json")
	if err != nil {
		return err
	}
	if _, err := run(ctx, "", "helm", "uninstall", name); err != nil {
		return err
	}
	// The last pods would otherwise wait for the first to come back.
	if _, err := kubectl(ctx, "delete pod --all --grace-period=1 "+timeout); err != nil {
		return err
	}
	_, err = run(ctx, values, "helm", "install", name, chart, "--values", "-", "--wait", timeout)
	return err
}
