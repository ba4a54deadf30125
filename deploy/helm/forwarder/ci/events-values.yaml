# A Python function scores another team's tickets, and the urgent ones go to a topic of their own.
config:
  kafka: {bootstrap: "kafka-kafka-bootstrap.kafka:9092"}
  models:
    triage:
      function: triage:score
      workers: 2
      source: {topic: support.tickets, start: latest, when: "request.state == 'open'"}
      input: request.text
      emit: {topic: support.urgent, when: output.urgent, value: "merge(request, output)"}
      results: failures
# This function needs no package, so it can be one of `files`. For one that does, set `image` to your own.
workingDir: /etc/inferbus
files:
  triage.py: |
    def score(texts):
        return [{"urgent": "outage" in text.lower()} for text in texts]
resources: {requests: {cpu: 1, memory: 1Gi}, limits: {memory: 1Gi}}
keda: {enabled: true}
strimzi: {enabled: true}
