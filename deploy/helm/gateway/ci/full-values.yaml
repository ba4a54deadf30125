# Behind a proxy that signs callers in.
config:
  gateway: {host_names: [models.example.com], max_lag: 100000}
  payloads: {store: "s3://bucket/inferbus"}
kafkaSecret: {name: gateway-kafka, propertiesKey: client.properties}
noAuth: true
replicas: 3
service: {port: 8080, annotations: {example.com/internal: true}}
serviceMonitor: {enabled: true}
