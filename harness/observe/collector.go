package observe

import (
	"crypto/tls"
	"encoding/hex"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"

	common "go.opentelemetry.io/proto/otlp/common/v1"
	otlp "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/protobuf/types/known/emptypb"
)

// collector takes OTLP over gRPC, and reads it with OpenTelemetry's own definitions.
type collector struct {
	plain, secured string
	servers        []*grpc.Server

	mutex sync.Mutex
	spans map[string]span
}

type span struct {
	*otlp.Span
	node string
}

func startCollector(identityFile string) (c *collector, err error) {
	identity, err := tls.LoadX509KeyPair(identityFile, identityFile)
	if err != nil {
		return nil, err
	}
	c = &collector{spans: map[string]span{}}
	if c.plain, err = c.listen(); err == nil {
		c.secured, err = c.listen(grpc.Creds(credentials.NewServerTLSFromCert(&identity)))
	}
	return c, err
}

func (c *collector) listen(options ...grpc.ServerOption) (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	server := grpc.NewServer(options...)
	// OpenTelemetry's stub of this service would bring an HTTP gateway with it.
	server.RegisterService(&grpc.ServiceDesc{
		ServiceName: "opentelemetry.proto.collector.trace.v1.TraceService",
		Streams:     []grpc.StreamDesc{{StreamName: "Export", Handler: c.export}},
	}, nil)
	c.servers = append(c.servers, server)
	go server.Serve(listener)
	return listener.Addr().String(), nil
}

func (c *collector) export(_ any, call grpc.ServerStream) error {
	// It is defined to have the same form as the service's request.
	var request otlp.TracesData
	if err := call.RecvMsg(&request); err != nil {
		return err
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for _, resource := range request.ResourceSpans {
		for _, scope := range resource.ScopeSpans {
			for _, one := range scope.Spans {
				c.spans[string(one.SpanId)] = span{one, attribute(resource.Resource.GetAttributes(), "service.instance.id")}
			}
		}
	}
	return call.SendMsg(&emptypb.Empty{})
}

func (c *collector) stop() {
	for _, server := range c.servers {
		server.Stop()
	}
}

func attribute(attributes []*common.KeyValue, key string) string {
	for _, pair := range attributes {
		if pair.Key == key {
			return pair.Value.GetStringValue()
		}
	}
	return ""
}

// tree is one trace. A path names a span and those above it, from the top, such as "rebalance/rebalance join".
// Above the top span stands its parent's id in brackets, if it has one.
type tree map[string][]span

// trees returns the traces so far, by their ids in hex.
func (c *collector) trees() map[string]tree {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	trees := map[string]tree{}
	for _, one := range c.spans {
		id := hex.EncodeToString(one.TraceId)
		if trees[id] == nil {
			trees[id] = tree{}
		}
		path := c.path(one)
		trees[id][path] = append(trees[id][path], one)
	}
	return trees
}

func (c *collector) path(one span) string {
	if len(one.ParentSpanId) == 0 {
		return one.Name
	}
	if parent, known := c.spans[string(one.ParentSpanId)]; known && slices.Equal(parent.TraceId, one.TraceId) {
		return c.path(parent) + "/" + one.Name
	}
	return fmt.Sprintf("[%x]/%s", one.ParentSpanId, one.Name)
}

// nodes returns those that have a span at a path, in order.
func (t tree) nodes(path string) (nodes []string) {
	for _, one := range t[path] {
		nodes = append(nodes, one.node)
	}
	slices.Sort(nodes)
	return slices.Compact(nodes)
}

func (t tree) String() (text string) {
	for _, path := range slices.Sorted(maps.Keys(t)) {
		text += fmt.Sprintf("\n\t%s on %v", path, t.nodes(path))
	}
	return text
}
