apiVersion: v2
name: reloader
description: Keeps TensorFlow Serving fleets in step.
version: 0.1.0
appVersion: 0.1.0
dependencies:
  # charts/library is a link to it, so a clone needs no `helm dependency build`.
  - {name: library, version: 0.1.0, repository: "file://../library"}
