# Reads the handwritten digits on a strip of paper. Two models look at it at once, and a third reads each crop.
pipelines:
  postcode:
    deadline: 5s
    stages:
      - name: look
        max_batch: 16
        parallel:
          - {name: detect, function: "models:Detector", input: request.strip}
          - {name: smudged, function: "models:SmudgeCheck", input: request.strip, optional: true, wait: 200ms}
      - name: classify
        function: models:Classifier
        each: detect.crops
        max_items: 10
        max_batch: 64
    output: "{digits: classify, smudged: smudged}"
