package apps

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"

	"loglane/harness/wait"
)

const tourRecords = 300

// tour tests a program that takes BOOTSTRAP NAME COUNT, and does this with one client:
//
//  1. It creates the topics NAME.in and NAME.out.
//  2. It writes the numbers below COUNT to NAME.in, compressed, each as key and value.
//  3. It reads them in the group NAME.readers, and commits.
//  4. It writes the value "aborted" under each key to NAME.out, in a transaction that it aborts.
//  5. It copies the records there in a second transaction, with their offsets for the group NAME.copiers.
//  6. It prints COUNT values of NAME.out, which it reads with read_committed.
func tour(p project, program string) func(*test, context.Context) (string, error) {
	return func(t *test, ctx context.Context) (string, error) {
		command, err := p.prepare(ctx, program)
		if err != nil {
			return "", err
		}
		output, err := runToEnd(ctx, append(command, t.Bootstrap(), t.name, fmt.Sprint(tourRecords)))
		if err != nil {
			return "", err
		}
		printed := numbers{}
		for value := range strings.FieldsSeq(output) {
			if err := printed.see("", value); err != nil {
				return "", fmt.Errorf("in what it printed: %w", err)
			}
		}
		in, out := t.name+".in", t.name+".out"
		_, unsound := t.verify(ctx, in, numbers{}, tourRecords)
		aborted, err := t.verify(ctx, out, numbers{}, tourRecords)
		if err == nil && aborted != tourRecords {
			err = fmt.Errorf("%s has %d aborted records, and should have %d", out, aborted, tourRecords)
		}
		return fmt.Sprint(tourRecords, " records written, read, aborted and copied"), errors.Join(
			printed.finish(tourRecords), unsound, err,
			t.awaitCommits(ctx, t.name+".readers", in), t.awaitCommits(ctx, t.name+".copiers", in))
	}
}

// runToEnd returns the standard output of a command that must succeed.
func runToEnd(ctx context.Context, command []string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, wait.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	var complaints strings.Builder
	cmd.Stderr = &complaints
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%w\n%.3000s\n%.6000s", errors.Join(err, ctx.Err()), output, complaints.String())
	}
	return string(output), nil
}
