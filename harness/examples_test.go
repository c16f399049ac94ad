package main

import (
	"os"
	"strings"
	"testing"
)

func TestTheDocsShowTheExamplesThatAreRun(t *testing.T) {
	read := func(file string) string {
		text, err := os.ReadFile("../" + file)
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	page := read("docs/grpc-examples.md")
	for language, file := range map[string]string{
		"python": "examples/python/consumer.py", "go": "examples/go/main.go", "java": "examples/java/src/main/java/Consumer.java",
	} {
		if !strings.Contains(page, "```"+language+"\n"+read(file)+"```\n") {
			t.Errorf("docs/grpc-examples.md does not show %s as it is", file)
		}
	}
}
