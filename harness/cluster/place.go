package cluster

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"loglane/harness/tools"
)

// MakeRunDir makes a directory for one cluster. The default parent is not /tmp, which may be in memory.
func MakeRunDir(parent string) (dir string, err error) {
	if parent == "" {
		if parent, err = tools.CacheDir("runs"); err != nil {
			return "", err
		}
		removeAbandoned(parent)
	}
	if parent, err = filepath.Abs(parent); err != nil {
		return "", err
	}
	return os.MkdirTemp(parent, fmt.Sprintf("run-%d-", os.Getpid()))
}

// removeAbandoned removes the directories of harnesses that were killed outright.
func removeAbandoned(parent string) {
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		var pid int
		if _, err := fmt.Sscanf(entry.Name(), "run-%d-", &pid); err != nil {
			continue
		}
		if _, err := os.Stat(fmt.Sprintf("/proc/%d", pid)); errors.Is(err, os.ErrNotExist) {
			os.RemoveAll(filepath.Join(parent, entry.Name()))
		}
	}
}

// Ports come from below the kernel's ephemeral range. Within it, an outgoing connection could take a node's port
// while the node is down.
const firstPort, portCount = 12000, 20000

var ports = struct {
	sync.Mutex
	next int
	// claims keeps the sockets from being collected, and so closed.
	claims []net.Listener
}{next: rand.IntN(portCount)}

// FreeAddress returns a port that nothing listens on, and that no other harness takes while this one runs.
func FreeAddress() (string, error) {
	ports.Lock()
	defer ports.Unlock()
	for range 1000 {
		ports.next = (ports.next + 1) % portCount
		address := fmt.Sprintf("127.0.0.1:%d", firstPort+ports.next)
		claim, err := net.Listen("unix", "@loglane-harness-"+address)
		if err != nil {
			continue
		}
		ports.claims = append(ports.claims, claim)
		// A child forked at this moment would hold the port until it had started.
		syscall.ForkLock.RLock()
		listener, err := net.Listen("tcp", address)
		if err == nil {
			err = listener.Close()
		}
		syscall.ForkLock.RUnlock()
		if err == nil {
			return address, nil
		}
	}
	return "", errors.New("found no free loopback port")
}
