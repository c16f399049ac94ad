package cluster

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"loglane/harness/wait"
)

// Process is a node or a client that must keep running until it is told to end.
type Process struct {
	name   string
	cmd    *exec.Cmd
	ending atomic.Bool
	exited chan struct{}
	status error
}

// Spawn starts a command, logging to NAME.log in the cluster's directory. If it ends unasked, the run fails.
func (c *Cluster) Spawn(name string, cmd *exec.Cmd) (*Process, error) {
	output, err := os.OpenFile(c.logFile(name), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o644)
	if err != nil {
		return nil, err
	}
	defer output.Close()
	cmd.Stderr = output
	if cmd.Stdout == nil {
		cmd.Stdout = output
	}
	// Its own process group keeps Ctrl-C for the harness; the death signal covers a harness that is killed outright.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &Process{name: name, cmd: cmd, exited: make(chan struct{})}
	go func() {
		p.status = cmd.Wait()
		if !p.ending.Load() {
			c.fail(fmt.Errorf("%s ended by itself: %v", name, cmd.ProcessState))
		}
		close(p.exited)
	}()
	return p, nil
}

func (c *Cluster) logFile(name string) string { return filepath.Join(c.Dir, name+".log") }

// Pid returns the process id.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// End calls ask, which makes the process exit, and fails unless it exits with status 0.
func (p *Process) End(ctx context.Context, ask func() error) error {
	p.ending.Store(true)
	if err := ask(); err != nil {
		return err
	}
	select {
	case <-p.exited:
		if p.status != nil {
			return fmt.Errorf("%s: %w", p.name, p.status)
		}
		return nil
	case <-time.After(wait.Patience):
		return fmt.Errorf("%s did not exit within %v", p.name, wait.Patience)
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Kill sends SIGKILL and waits until the process is gone.
func (p *Process) Kill() {
	p.sendKill()
	<-p.exited
}

func (p *Process) sendKill() {
	p.ending.Store(true)
	// The only possible failure is that it has ended already.
	_ = p.cmd.Process.Kill()
}
