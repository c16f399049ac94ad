// Package machine reads what Linux knows of processor time and memory, and measures and empties the disk's caches.
package machine

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// tick is the unit of times in /proc, on every architecture.
const tick = 10 * time.Millisecond

// Describe names the processor, the memory and the kernel.
func Describe() string {
	cpus, _ := os.ReadFile("/proc/cpuinfo")
	model := runtime.GOARCH
	if match := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(cpus); match != nil {
		model = string(match[1])
	}
	memory, _ := kilobytes("/proc/meminfo", "MemTotal")
	kernel, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	return fmt.Sprintf("%d cores of %s, %.0f GiB, Linux %s", runtime.NumCPU(), model, float64(memory)/(1<<30), bytes.TrimSpace(kernel))
}

var started = time.Now()

// BusyTime is a clock, from an arbitrary origin, of the time that all cores spend on anything, the kernel's own
// threads included. It is the time that they were not idle: a tickless kernel measures idleness exactly, but only
// samples the busy columns of /proc/stat at its ticks, which miss work that comes in short bursts. Time that a host
// steals from an idle core is in both columns, so this is no measure of a light load.
func BusyTime() (time.Duration, error) {
	stat, err := os.ReadFile("/proc/stat")
	if err != nil {
		return 0, err
	}
	cores := time.Duration(bytes.Count(stat, []byte("\ncpu")))
	var sampled, idle, iowait, steal time.Duration
	_, err = fmt.Sscanf(string(stat), "cpu %d %d %d %d %d %d %d %d", &sampled, &sampled, &sampled, &idle, &iowait, &sampled, &sampled, &steal)
	return cores*time.Since(started) - (idle+iowait+steal)*tick, err
}

// OwnTime returns the processor time of this process.
func OwnTime() (time.Duration, error) {
	var usage syscall.Rusage
	err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()), err
}

// CompilerTime returns the processor time of a JVM's compiler threads.
func CompilerTime(pid int) (time.Duration, error) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", pid))
	var total time.Duration
	for _, file := range threads {
		// A thread may have just ended.
		if name, spent, _ := readStat(file); strings.Contains(name, " CompilerThre") {
			total += spent
		}
	}
	if total == 0 {
		return 0, fmt.Errorf("process %d has no compiler thread that has run", pid)
	}
	return total, nil
}

// ProcessTime returns the processor time of all threads of a process.
func ProcessTime(pid int) (time.Duration, error) {
	_, spent, err := readStat(fmt.Sprintf("/proc/%d/stat", pid))
	return spent, err
}

func readStat(file string) (name string, spent time.Duration, err error) {
	stat, err := os.ReadFile(file)
	name, rest, _ := strings.Cut(string(stat), ") ")
	fields := strings.Fields(rest)
	if len(fields) <= 12 {
		return "", 0, errors.Join(fmt.Errorf("%s holds no times", file), err)
	}
	user, _ := strconv.Atoi(fields[11])
	system, _ := strconv.Atoi(fields[12])
	return name, time.Duration(user+system) * tick, nil
}

// Written returns the bytes that a process has sent to the disk, or left in the page cache to go there.
func Written(pid int) (int64, error) { return number(fmt.Sprintf("/proc/%d/io", pid), "\nwrite_bytes") }

// Memory returns the bytes that a process has resident.
func Memory(pid int) (int64, error) { return kilobytes(fmt.Sprintf("/proc/%d/status", pid), "VmRSS") }

// PeakMemory returns the most bytes that a process has had resident since it started or ResetPeakMemory.
func PeakMemory(pid int) (int64, error) {
	return kilobytes(fmt.Sprintf("/proc/%d/status", pid), "VmHWM")
}

// ResetPeakMemory lowers a process's peak to what it has resident now.
func ResetPeakMemory(pid int) error {
	return os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", pid), []byte("5"), 0)
}

func kilobytes(file, field string) (int64, error) {
	count, err := number(file, field)
	return count << 10, err
}

func number(file, field string) (int64, error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(text), field+":")
	var count int64
	if _, err := fmt.Sscan(rest, &count); err != nil {
		return 0, fmt.Errorf("%s in %s: %w", field, file, err)
	}
	return count, nil
}
