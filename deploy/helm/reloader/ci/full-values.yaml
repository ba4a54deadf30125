# The models are mounted where the replicas have them, so that a wrong path is caught before it is pushed.
config:
  reloader: {require_visible_paths: true, allow_addresses: ["10.*"]}
kafkaSecret: {name: reloader-kafka, propertiesKey: client.properties}
discovery:
  kubernetes: {search/ranking: serving/ranking, search/spelling: spelling}
  dns: {ads/clicks: _grpc._tcp.clicks.example.com}
volumes: [{name: models, persistentVolumeClaim: {claimName: models, readOnly: true}}]
volumeMounts: [{name: models, mountPath: /models}]
serviceMonitor: {enabled: true}
strimzi: {enabled: true}
