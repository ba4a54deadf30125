apiVersion: v2
name: reloader
description: Keeps TensorFlow Serving fleets in step.
version: 0.2.0
appVersion: 0.2.0
dependencies:
  # charts/library is a link to it, so a clone needs no `helm dependency build`.
  - {name: library, version: 0.2.0, repository: "file://../library"}
