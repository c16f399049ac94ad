package scenario

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// The system calls that copy bytes out of and into user space.
var (
	copiesOut = []string{"write", "writev", "pwrite64", "pwritev", "pwritev2", "sendto", "sendmsg"}
	copiesIn  = []string{"read", "readv", "pread64", "preadv", "preadv2"}
)

// What a system call's first descriptor refers to.
const (
	onSegment = "segment"
	onSocket  = "socket"
	onRing    = "ring"
	onPipe    = "pipe"
)

// straceCommand traces every thread into a file of its own, so that no line is split. -D leaves the node our child.
func straceCommand(prefix string, denyRing bool) []string {
	calls := slices.Concat(copiesOut, copiesIn, []string{"sendfile", "splice", "vmsplice", "fdatasync", "io_uring_setup", "io_uring_enter"})
	command := []string{"strace", "-D", "-ff", "--seccomp-bpf", "-y", "-s0", "-o", prefix, "-e", "trace=" + strings.Join(calls, ",")}
	if denyRing {
		// The error that Docker's default seccomp profile gives.
		command = append(command, "-e", "inject=io_uring_setup:error=EPERM")
	}
	return command
}

type call struct{ name, target string }

type usage struct{ calls, bytes int64 }

// trace sums the successful system calls on segments, sockets, rings and pipes.
type trace map[call]usage

var traceLine = regexp.MustCompile(`^(\w+)\(\d+<([^>]*)>.* = (\d+)$`)

// segmentName ends in a format version, unlike the name of RocksDB's own log.
var segmentName = regexp.MustCompile(`\.log\d+$`)

func readTrace(prefix string) (trace, error) {
	t := trace{}
	files, _ := filepath.Glob(prefix + ".*")
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			return nil, err
		}
		t.add(string(text))
	}
	return t, nil
}

func (t trace) add(text string) {
	for line := range strings.SplitSeq(text, "\n") {
		match := traceLine.FindStringSubmatch(line)
		if match == nil {
			continue
		}
		c := call{name: match[1]}
		switch path := match[2]; {
		case segmentName.MatchString(path):
			c.target = onSegment
		case strings.HasPrefix(path, "socket:"):
			c.target = onSocket
		case strings.Contains(path, "[io_uring]"):
			c.target = onRing
		case strings.HasPrefix(path, "pipe:"):
			c.target = onPipe
		default:
			continue
		}
		bytes, _ := strconv.ParseInt(match[3], 10, 64)
		if c.target == onRing {
			bytes = 0
		}
		t[c] = usage{t[c].calls + 1, t[c].bytes + bytes}
	}
}

func (t trace) subtract(earlier trace) {
	for c, u := range earlier {
		if t[c] = (usage{t[c].calls - u.calls, t[c].bytes - u.bytes}); t[c].calls == 0 {
			delete(t, c)
		}
	}
}

func (t trace) sum(target string, names ...string) (total usage) {
	for _, name := range names {
		u := t[call{name, target}]
		total = usage{total.calls + u.calls, total.bytes + u.bytes}
	}
	return total
}

func (t trace) String() string {
	var lines []string
	for c, u := range t {
		lines = append(lines, fmt.Sprintf("\n\t%-8s %-15s %7d calls %11d bytes", c.target, c.name, u.calls, u.bytes))
	}
	slices.Sort(lines)
	return strings.Join(lines, "")
}
