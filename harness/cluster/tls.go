package cluster

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"os"
	"path/filepath"
	"slices"

	"loglane/harness/tools"
)

// AuthorityFile holds the certificate that signs the nodes' one, in a cluster with TLS.
func (c *Cluster) AuthorityFile() string { return filepath.Join(c.Dir, "ca.pem") }

// IdentityFile holds the key and the certificate that all nodes share.
func (c *Cluster) IdentityFile() string { return filepath.Join(c.Dir, "node.pem") }

// makeCertificates writes those two files, and returns what a client needs to trust the nodes.
func (c *Cluster) makeCertificates(ctx context.Context) (*tls.Config, error) {
	request := []string{"req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"}
	authorityKey := filepath.Join(c.Dir, "ca.key")
	for _, arguments := range [][]string{
		{"-subj", "/CN=ca", "-keyout", authorityKey, "-out", c.AuthorityFile()},
		{
			"-subj", "/CN=node", "-keyout", c.IdentityFile(), "-out", c.IdentityFile(), "-CA", c.AuthorityFile(),
			"-CAkey", authorityKey, "-addext", "basicConstraints=CA:false", "-addext", "subjectAltName=IP:127.0.0.1",
		},
	} {
		if err := tools.Run(ctx, "openssl", slices.Concat(request, arguments)...); err != nil {
			return nil, err
		}
	}
	authority, err := os.ReadFile(c.AuthorityFile())
	config := &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS13}
	config.RootCAs.AppendCertsFromPEM(authority)
	return config, err
}

func (c *Cluster) loglaneTLSFlags() []string {
	return []string{"--tls-cert", c.IdentityFile(), "--tls-key", c.IdentityFile(), "--peer-tls-ca", c.AuthorityFile()}
}

func (c *Cluster) kafkaTLSSettings() []string {
	return []string{
		"ssl.keystore.type=PEM", "ssl.keystore.location=" + c.IdentityFile(),
		"ssl.truststore.type=PEM", "ssl.truststore.location=" + c.AuthorityFile(),
		// This is what the client agrees on with Loglane. Left alone, Kafka would take the slower AES-256.
		"ssl.cipher.suites=TLS_AES_128_GCM_SHA256",
		// With its fixed buffers of 100 and 64 KB, loopback drops TLS segments, and senders sit out TCP's timers.
		"socket.receive.buffer.bytes=-1", "socket.send.buffer.bytes=-1", "replica.socket.receive.buffer.bytes=-1",
	}
}
