package suites

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
)

// flatten returns a line `path = value` for each leaf of a value. An error is shown by its Kafka code alone.
func flatten(path string, v reflect.Value) (lines []string) {
	leaf := func(value any) []string { return []string{fmt.Sprint(path, " = ", value)} }
	if !v.IsValid() {
		return leaf("nil")
	}
	if v.CanInterface() {
		switch value := v.Interface().(type) {
		case error:
			if code, known := errors.AsType[*kerr.Error](value); known {
				return leaf(code.Message)
			}
			return leaf(value)
		case []int32:
			// Only of replicas does the order mean something.
			if !strings.HasSuffix(path, ".Replicas") {
				value = slices.Sorted(slices.Values(value))
			}
			return leaf(value)
		}
	}
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		return flatten(path, v.Elem())
	case reflect.Struct:
		for field, value := range v.Fields() {
			lines = append(lines, flatten(path+"."+field.Name, value)...)
		}
	case reflect.Map:
		for key, value := range v.Seq2() {
			lines = append(lines, flatten(fmt.Sprintf("%s[%v]", path, key), value)...)
		}
	case reflect.Slice:
		if v.Type().Elem().Kind() == reflect.Uint8 {
			return leaf(v)
		}
		for _, item := range v.Seq2() {
			lines = append(lines, flatten(fmt.Sprintf("%s[%s]", path, label(item)), item)...)
		}
	default:
		return leaf(v)
	}
	if len(lines) == 0 {
		return leaf("empty")
	}
	slices.Sort(lines)
	return lines
}

// label tells the items of a list apart without their order.
func label(item reflect.Value) string {
	if item.Kind() == reflect.Struct {
		for _, name := range []string{"Key", "Name", "NodeID"} {
			if field := reflect.Indirect(item.FieldByName(name)); field.IsValid() {
				return fmt.Sprint(field)
			}
		}
	}
	return ""
}

var (
	// Each cluster chooses these for itself.
	chosen = regexp.MustCompile(`(\.(Cluster|Controller|Port|ID|TopicID|MemberID|ProducerID|StartTimestamp|TotalBytes|UsableBytes|` +
		`Coordinator|(Leader|Coordinator|Assignment|Member)?Epoch)|Coordinator\]?\.(NodeID|Rack))$`)
	absent = regexp.MustCompile(`^(|nil|-1|A{22}=*)$`)
)

// steady keeps of an answer what two clusters can agree on. Of an id or an epoch that is whether there is one.
func steady(answer []string) (lines []string) {
	for _, line := range answer {
		switch path, value, _ := strings.Cut(line, " = "); {
		case strings.HasSuffix(path, ".ErrMessage"):
		case chosen.MatchString(path) && !absent.MatchString(value):
			lines = append(lines, path+" = some")
		default:
			lines = append(lines, line)
		}
	}
	return lines
}
