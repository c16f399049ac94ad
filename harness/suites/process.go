package suites

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// isolate reports whether this process can reach only loopback. If it can reach more, isolate runs the same command
// again in a new network namespace and returns how that ended. Some tests dial other hosts on purpose.
func isolate(ctx context.Context) (inside bool, err error) {
	links, err := net.Interfaces()
	if err != nil {
		return false, err
	}
	leadsOut := func(link net.Interface) bool { return link.Flags&(net.FlagUp|net.FlagLoopback) == net.FlagUp }
	if !slices.ContainsFunc(links, leadsOut) {
		return true, raiseLoopback()
	}
	cmd := exec.CommandContext(ctx, "/proc/self/exe", os.Args[1:]...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGTERM}
	if os.Getuid() != 0 {
		cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}}
	}
	if err := cmd.Start(); err != nil {
		return false, fmt.Errorf("cannot make a network namespace, which takes root or user namespaces: %w", err)
	}
	return false, cmd.Wait()
}

func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	if err := unix.IoctlIfreq(socket, unix.SIOCGIFFLAGS, request); err != nil || request.Uint16()&unix.IFF_UP != 0 {
		return err
	}
	request.SetUint16(request.Uint16() | unix.IFF_UP)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}

// execute runs one test's process, ends whatever that leaves behind, and returns what it printed.
func execute(cmd *exec.Cmd, output *os.File, variables ...string) (string, error) {
	cmd.Stdout, cmd.Stderr, cmd.Env = output, output, append(os.Environ(), variables...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return "", err
	}
	// A dozen busy clients could keep a node from its heartbeats, and the tests expect no election.
	_ = syscall.Setpriority(syscall.PRIO_PGRP, cmd.Process.Pid, 5)
	status := cmd.Wait()
	// This fails if the group is empty, as it mostly is.
	_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
	text, err := os.ReadFile(output.Name())
	return string(text), errors.Join(status, err)
}
