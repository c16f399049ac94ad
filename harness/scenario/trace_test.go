package scenario

import (
	"maps"
	"testing"
)

func TestATraceSumsOnlySuccessfulCallsThatMatter(t *testing.T) {
	got := trace{}
	got.add(`pwritev(9</data/store/log/7.log1>, [...], 2, 4096) = 8192
pwritev(9</data/store/log/7.log1>, [...], 1, 12288) = 4096
write(8</data/store/index/000004.log>, ""..., 100) = 100
sendfile(12<socket:[4711]>, 10</data/store/log/7.log1>, [0] => [512], 512) = 512
writev(12<socket:[4711]>, [...], 3) = -1 EAGAIN (Resource temporarily unavailable)
io_uring_enter(5<anon_inode:[io_uring]>, 2, 0, 0, NULL, 128) = 2
+++ exited with 0 +++`)
	want := trace{
		{"pwritev", onSegment}:     {2, 12288},
		{"sendfile", onSocket}:     {1, 512},
		{"io_uring_enter", onRing}: {1, 0},
	}
	if !maps.Equal(got, want) {
		t.Errorf("got %v\nwant %v", got, want)
	}
}
