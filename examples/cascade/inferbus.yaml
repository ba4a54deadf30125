# A cheap model answers when it is sure. Only the doubtful images reach the costly one.
pipelines:
  digits:
    deadline: 2s
    stages:
      - name: quick
        url: ${MODELS:-http://127.0.0.1:8080}
        protocol: v1
        max_batch: 64
        concurrency: 2
      - name: careful
        url: ${MODELS:-http://127.0.0.1:8080}
        protocol: v1
        max_batch: 16
        concurrency: 2
        when: quick.predictions[0].confidence < `0.9`
        input: request
    output: "{digit: previous.predictions[0].digit, by: (careful && 'careful') || 'quick'}"
