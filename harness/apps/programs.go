package apps

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"loglane/harness/clients"
	"loglane/harness/tools"
)

// A project is a directory of programs/. It is copied into the cache, where its packages are installed and its code
// is checked and built, when a test first needs it.
type project struct {
	name  string
	build func(ctx context.Context, dir string) error
	// command runs one of its programs.
	command func(dir, program string) []string
}

var streams = project{
	name: "streams",
	build: func(ctx context.Context, dir string) error {
		if err := tools.FetchJars(ctx, dir); err != nil {
			return err
		}
		return tools.CompileJava(ctx, dir+"/*", dir+"/WordCount.java")
	},
	command: javaCommand,
}

var connect = project{name: "connect", build: tools.FetchJars, command: javaCommand}

func javaCommand(dir, class string) []string { return clients.JavaCommand(dir+":"+dir+"/*", class) }

var python = project{
	name: "python",
	build: func(ctx context.Context, dir string) error {
		host, err := tools.Python()
		if err != nil {
			return err
		}
		own := dir + "/venv/bin/python"
		return runAll(ctx, dir,
			[]string{host, "-m", "venv", "--without-pip", "venv"},
			[]string{host, "-m", "pip", "--python", own, "install", "--only-binary=:all:", "-r", "requirements.txt"},
			[]string{host, "-m", "mypy", "--python-executable", own, "--cache-dir", os.DevNull})
	},
	command: func(dir, script string) []string { return []string{dir + "/venv/bin/python", dir + "/" + script} },
}

var sarama = project{
	name: "sarama",
	build: func(ctx context.Context, dir string) error {
		return runAll(ctx, dir, []string{"go", "vet"}, []string{"go", "build", "-buildvcs=false"})
	},
	command: func(dir, program string) []string { return []string{dir + "/" + program} },
}

var kafkaJS = project{
	name: "kafkajs",
	build: func(ctx context.Context, dir string) error {
		return runAll(ctx, dir, []string{"npm", "install", "--ignore-scripts", "--no-audit"}, []string{"npm", "run", "check"})
	},
	command: func(dir, script string) []string { return []string{"node", dir + "/" + script} },
}

// prepare returns the command line of a program. The harness must be running at the top of the repository.
func (p project) prepare(ctx context.Context, program string) ([]string, error) {
	source := filepath.Join("harness/apps/programs", p.name)
	files, err := os.ReadDir(source)
	if err != nil {
		return nil, err
	}
	texts := map[string][]byte{}
	for _, file := range slices.DeleteFunc(files, os.DirEntry.IsDir) {
		if texts[file.Name()], err = os.ReadFile(filepath.Join(source, file.Name())); err != nil {
			return nil, err
		}
	}
	dir, err := tools.Cached("app-"+p.name, fmt.Sprintf("%q", texts), func(dir string) error {
		for name, text := range texts {
			if err := os.WriteFile(filepath.Join(dir, name), text, 0o644); err != nil {
				return err
			}
		}
		return p.build(ctx, dir)
	})
	return p.command(dir, program), err
}

func runAll(ctx context.Context, dir string, commands ...[]string) error {
	for _, command := range commands {
		if err := tools.Run(ctx, "env", append([]string{"--chdir", dir}, command...)...); err != nil {
			return fmt.Errorf("%v: %w", command, err)
		}
	}
	return nil
}
