apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
# Only this test can reach it.
authentication:
  anonymous: {enabled: true}
  webhook: {enabled: false}
authorization:
  mode: AlwaysAllow
clusterDomain: cluster.local
# It refuses to start, rather than write a sysctl of the machine.
protectKernelDefaults: true
oomScoreAdj: 0
makeIPTablesUtilChains: false
failSwapOn: false
# How full the machine's disk is has nothing to do with the test.
evictionHard: {memory.available: 100Mi}
imageGCHighThresholdPercent: 100
volumePluginDir: /run/volume-plugins
