apiVersion: v2
name: batch
description: Scores a file, once or on a schedule.
version: 0.2.0
appVersion: 0.2.0
dependencies:
  # charts/library is a link to it, so a clone needs no `helm dependency build`.
  - {name: library, version: 0.2.0, repository: "file://../library"}
