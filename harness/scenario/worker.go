package scenario

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync/atomic"
	"time"

	"loglane/harness/cluster"
	"loglane/harness/history"
)

// worker is a client process that speaks the line protocol of package clients.
type worker struct {
	process *cluster.Process
	input   io.WriteCloser
	count   atomic.Int64
	// endless workers do not watch their input, and are killed.
	endless bool
	// drained is closed at the end of the worker's output. Only then may the fields below it be read.
	drained chan struct{}
	records []history.Record
	// arrivals holds the time of each record's report.
	arrivals []time.Time
	notices  []string
}

func startWorker(c *cluster.Cluster, name string, command []string, payload history.Payload) (*worker, error) {
	cmd := exec.Command(command[0], command[1:]...)
	input, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	// Not StdoutPipe, which is closed at exit whether or not it has been read to its end.
	output, childEnd, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer childEnd.Close()
	cmd.Stdout = childEnd
	process, err := c.Spawn(name, cmd)
	if err != nil {
		output.Close()
		return nil, err
	}
	w := &worker{process: process, input: input, drained: make(chan struct{})}
	go func() {
		defer close(w.drained)
		defer output.Close()
		if err := w.collect(output, payload); err != nil {
			c.Fail(fmt.Errorf("%s: %w", name, err))
		}
	}()
	return w, nil
}

func (w *worker) collect(output io.Reader, payload history.Payload) error {
	lines := bufio.NewReaderSize(output, 1<<16)
	for {
		line, err := lines.ReadSlice('\n')
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
		if notice, found := bytes.CutPrefix(line, []byte("notice ")); found {
			w.notices = append(w.notices, string(bytes.TrimSpace(notice)))
			continue
		}
		record, err := payload.Parse(line[:len(line)-1])
		if err != nil {
			return err
		}
		w.records, w.arrivals = append(w.records, record), append(w.arrivals, time.Now())
		w.count.Add(1)
	}
}

// finish ends the worker's input and waits for it to exit cleanly.
func (w *worker) finish(ctx context.Context) error {
	if w.endless {
		w.process.Kill()
	} else if err := w.process.End(ctx, w.input.Close); err != nil {
		return err
	}
	<-w.drained
	return nil
}
