asyncapi: 3.0.0
info:
  title: inferbus
  version: 0.2.0
  description: The topics of inferbus, in format 1. Formats only gain fields, so ignore those that you do not know.
defaultContentType: application/json
channels:
  requests:
    address: '{prefix}.{name}.requests'
    description: Requests for a model or a pipeline.
    parameters:
      prefix:
        default: inferbus
      name: {}
    messages:
      record:
        payload:
          description: Exactly what the model server expects.
        headers:
          type: object
          properties:
            inferbus-id:
              type: string
            inferbus-arrival:
              type: string
            inferbus-deadline:
              type: string
            inferbus-reply-to:
              type: string
            inferbus-method:
              type: string
            inferbus-version:
              type: string
            inferbus-callback:
              type: string
            content-type:
              type: string
            inferbus-payload:
              type: string
            inferbus-emit:
              type: string
            inferbus-stream:
              type: string
            inferbus-event:
              type: string
            inferbus-replay:
              type: string
  queues:
    address: '{prefix}.{name}.requests.{queue}'
    description: 'With `queues`: one''s requests.'
    parameters:
      prefix:
        default: inferbus
      name: {}
      queue: {}
    messages:
      record:
        payload:
          description: Exactly what the model server expects.
        headers:
          type: object
          properties:
            inferbus-id:
              type: string
            inferbus-arrival:
              type: string
            inferbus-deadline:
              type: string
            inferbus-reply-to:
              type: string
            inferbus-method:
              type: string
            inferbus-version:
              type: string
            inferbus-callback:
              type: string
            content-type:
              type: string
            inferbus-payload:
              type: string
            inferbus-emit:
              type: string
            inferbus-stream:
              type: string
            inferbus-event:
              type: string
            inferbus-replay:
              type: string
  results:
    address: '{prefix}.{name}.results'
    description: Every outcome, of all three kinds.
    parameters:
      prefix:
        default: inferbus
      name: {}
    messages:
      record:
        payload:
          $ref: records/result.schema.json
        headers:
          type: object
          properties:
            inferbus-id:
              type: string
            inferbus-status:
              type: string
  deadLetters:
    address: '{prefix}.{name}.dead-letter'
    description: Each failed request as it came.
    parameters:
      prefix:
        default: inferbus
      name: {}
    messages:
      record:
        payload:
          description: Exactly what the model server expects.
        headers:
          type: object
          properties:
            inferbus-id:
              type: string
            inferbus-event:
              type: string
            inferbus-error-code:
              type: string
            inferbus-error-message:
              type: string
            inferbus-error-stage:
              type: string
            inferbus-omitted:
              type: string
            inferbus-source:
              type: string
  source:
    address: '{source}'
    description: 'With `source`: someone else''s events. It is never written to.'
    parameters:
      source: {}
    messages:
      record:
        payload:
          description: An event in `source.format`. A tombstone deletes its key.
        headers:
          type: object
          properties:
            traceparent:
              type: string
  emitted:
    address: '{emit}'
    description: 'With `emit`: a plain record for an outcome.'
    parameters:
      emit: {}
    messages:
      record:
        payload:
          description: The entry's `value`, in its `format`, or a tombstone.
        headers:
          type: object
          properties:
            inferbus-id:
              type: string
            inferbus-source-key:
              type: string
  shadow:
    address: '{prefix}.{name}.shadow'
    description: 'With a shadow variant: its outcomes.'
    parameters:
      prefix:
        default: inferbus
      name: {}
    messages:
      record:
        payload:
          $ref: records/result.schema.json
        headers:
          type: object
          properties:
            inferbus-id:
              type: string
            inferbus-status:
              type: string
  usage:
    address: '{prefix}.{name}.usage'
    description: 'With `openai`: the results, without outputs, that the result topic does not get.'
    parameters:
      prefix:
        default: inferbus
      name: {}
    messages:
      record:
        payload:
          $ref: records/result.schema.json
        headers:
          type: object
          properties:
            inferbus-id:
              type: string
            inferbus-status:
              type: string
  rows:
    address: '{prefix}.{name}.rows'
    description: 'With `flat_rows`: each outcome as a row, keyed by id.'
    parameters:
      prefix:
        default: inferbus
      name: {}
    messages:
      record:
        payload:
          $ref: records/row.schema.json
  started:
    address: '{prefix}.{name}.started'
    description: 'With `track_started`: a request''s first call has begun.'
    parameters:
      prefix:
        default: inferbus
      name: {}
    messages:
      record:
        payload:
          $ref: records/started.schema.json
  chunks:
    address: '{prefix}.{name}.chunks'
    description: 'With `inferbus-stream`: tokens as they come.'
    parameters:
      prefix:
        default: inferbus
      name: {}
    messages:
      record:
        payload:
          $ref: records/chunk.schema.json
        headers:
          type: object
          properties:
            inferbus-id:
              type: string
  callbacks:
    address: '{prefix}.{name}.hook.callback'
    description: Callbacks that are owed.
    parameters:
      prefix:
        default: inferbus
      name: {}
    messages:
      record:
        payload:
          $ref: records/callback.schema.json
  waitingCallbacks:
    address: '{prefix}.{name}.hook.callback.waiting'
    description: Callbacks to hosts that are down.
    parameters:
      prefix:
        default: inferbus
      name: {}
    messages:
      record:
        payload:
          $ref: records/callback.schema.json
  hookDeadLetters:
    address: '{prefix}.{name}.hook.{hook}.dead-letter'
    description: What a hook gave up on.
    parameters:
      prefix:
        default: inferbus
      name: {}
      hook: {}
    messages:
      record:
        payload:
          description: Exactly what the model server expects.
        headers:
          type: object
          properties:
            inferbus-id:
              type: string
            inferbus-error-code:
              type: string
  control:
    address: '{prefix}.{name}.control'
    description: Commands for a name's services, and their reports.
    parameters:
      prefix:
        default: inferbus
      name: {}
    messages:
      record:
        payload:
          $ref: records/control.schema.json
  checkpoints:
    address: '{prefix}.{name}.checkpoints'
    description: 'With exactly-once: a copy of each commit.'
    parameters:
      prefix:
        default: inferbus
      name: {}
    messages:
      record:
        payload:
          $ref: records/saved-commit.schema.json
  replayed:
    address: '{prefix}.{name}.replayed'
    description: Which dead letters `replay` has sent.
    parameters:
      prefix:
        default: inferbus
      name: {}
    messages:
      record:
        payload:
          $ref: records/replayed.schema.json
  hooks:
    address: '{prefix}.{name}.hook.{hook}'
    description: What your own hook is owed, as in the request log.
    parameters:
      prefix:
        default: inferbus
      name: {}
      hook: {}
    messages:
      record:
        payload:
          $ref: records/hook-event.schema.json
  stages:
    address: '{prefix}.{name}.stage.{stage}'
    description: Requests for a pipeline's later stages. A queue adds `.QUEUE`.
    parameters:
      prefix:
        default: inferbus
      name: {}
      stage: {}
    messages:
      record:
        payload:
          description: Exactly what the model server expects.
        headers:
          type: object
          properties:
            inferbus-id:
              type: string
            inferbus-arrival:
              type: string
            inferbus-deadline:
              type: string
            inferbus-reply-to:
              type: string
            inferbus-method:
              type: string
            inferbus-version:
              type: string
            inferbus-callback:
              type: string
            content-type:
              type: string
            inferbus-payload:
              type: string
            inferbus-timings:
              type: string
            inferbus-attempts:
              type: string
            inferbus-carried:
              type: string
            inferbus-event:
              type: string
            inferbus-replay:
              type: string
            inferbus-pass:
              type: string
  activity:
    address: '{prefix}.{name}.activity'
    description: Its services' counts and events.
    parameters:
      prefix:
        default: inferbus
      name: {}
    messages:
      record:
        payload:
          $ref: records/activity.schema.json
  budget:
    address: '{prefix}.{name}.budget'
    description: 'With a budget: what its replicas have spent.'
    parameters:
      prefix:
        default: inferbus
      name: {}
    messages:
      record:
        payload:
          $ref: records/spending.schema.json
  latency:
    address: '{prefix}.{name}.latency'
    description: What a pipeline's stages tell each other.
    parameters:
      prefix:
        default: inferbus
      name: {}
    messages:
      record:
        payload:
          $ref: records/latency-report.schema.json
  batchJobs:
    address: '{prefix}.batches.jobs'
    description: Jobs from the gateway's `/v1/batches`.
    parameters:
      prefix:
        default: inferbus
    messages:
      record:
        payload:
          $ref: records/batch-order.schema.json
  batchState:
    address: '{prefix}.batches.state'
    description: Their files, cancels and progress.
    parameters:
      prefix:
        default: inferbus
    messages:
      record:
        payload:
          $ref: records/batch-state.schema.json
  discovery:
    address: '{prefix}.fleets.discovery'
    description: Replicas that come and go.
    parameters:
      prefix:
        default: inferbus
    messages:
      record:
        payload:
          $ref: records/discovery-event.schema.json
  commands:
    address: '{prefix}.fleets.commands'
    description: Changes to what a fleet should serve.
    parameters:
      prefix:
        default: inferbus
    messages:
      record:
        payload:
          $ref: records/fleet-command.schema.json
  status:
    address: '{prefix}.fleets.status'
    description: The latest state of each fleet and replica.
    parameters:
      prefix:
        default: inferbus
    messages:
      record:
        payload:
          $ref: records/fleet-status.schema.json
  heartbeats:
    address: '{prefix}.fleets.heartbeats'
    description: Living reloaders, and what services call.
    parameters:
      prefix:
        default: inferbus
    messages:
      record:
        payload:
          $ref: records/fleet-heartbeat.schema.json
operations:
  receiveRequests:
    action: receive
    channel:
      $ref: '#/channels/requests'
  receiveQueues:
    action: receive
    channel:
      $ref: '#/channels/queues'
  sendResults:
    action: send
    channel:
      $ref: '#/channels/results'
  sendDeadLetters:
    action: send
    channel:
      $ref: '#/channels/deadLetters'
  receiveSource:
    action: receive
    channel:
      $ref: '#/channels/source'
  sendEmitted:
    action: send
    channel:
      $ref: '#/channels/emitted'
  sendShadow:
    action: send
    channel:
      $ref: '#/channels/shadow'
  sendUsage:
    action: send
    channel:
      $ref: '#/channels/usage'
  sendRows:
    action: send
    channel:
      $ref: '#/channels/rows'
  sendStarted:
    action: send
    channel:
      $ref: '#/channels/started'
  sendChunks:
    action: send
    channel:
      $ref: '#/channels/chunks'
  receiveCallbacks:
    action: receive
    channel:
      $ref: '#/channels/callbacks'
  sendCallbacks:
    action: send
    channel:
      $ref: '#/channels/callbacks'
  receiveWaitingCallbacks:
    action: receive
    channel:
      $ref: '#/channels/waitingCallbacks'
  sendWaitingCallbacks:
    action: send
    channel:
      $ref: '#/channels/waitingCallbacks'
  sendHookDeadLetters:
    action: send
    channel:
      $ref: '#/channels/hookDeadLetters'
  receiveControl:
    action: receive
    channel:
      $ref: '#/channels/control'
  sendControl:
    action: send
    channel:
      $ref: '#/channels/control'
  receiveCheckpoints:
    action: receive
    channel:
      $ref: '#/channels/checkpoints'
  sendCheckpoints:
    action: send
    channel:
      $ref: '#/channels/checkpoints'
  receiveReplayed:
    action: receive
    channel:
      $ref: '#/channels/replayed'
  sendReplayed:
    action: send
    channel:
      $ref: '#/channels/replayed'
  receiveHooks:
    action: receive
    channel:
      $ref: '#/channels/hooks'
  sendHooks:
    action: send
    channel:
      $ref: '#/channels/hooks'
  receiveStages:
    action: receive
    channel:
      $ref: '#/channels/stages'
  sendStages:
    action: send
    channel:
      $ref: '#/channels/stages'
  receiveActivity:
    action: receive
    channel:
      $ref: '#/channels/activity'
  sendActivity:
    action: send
    channel:
      $ref: '#/channels/activity'
  receiveBudget:
    action: receive
    channel:
      $ref: '#/channels/budget'
  sendBudget:
    action: send
    channel:
      $ref: '#/channels/budget'
  receiveLatency:
    action: receive
    channel:
      $ref: '#/channels/latency'
  sendLatency:
    action: send
    channel:
      $ref: '#/channels/latency'
  receiveBatchJobs:
    action: receive
    channel:
      $ref: '#/channels/batchJobs'
  sendBatchJobs:
    action: send
    channel:
      $ref: '#/channels/batchJobs'
  receiveBatchState:
    action: receive
    channel:
      $ref: '#/channels/batchState'
  sendBatchState:
    action: send
    channel:
      $ref: '#/channels/batchState'
  receiveDiscovery:
    action: receive
    channel:
      $ref: '#/channels/discovery'
  receiveCommands:
    action: receive
    channel:
      $ref: '#/channels/commands'
  sendStatus:
    action: send
    channel:
      $ref: '#/channels/status'
  receiveHeartbeats:
    action: receive
    channel:
      $ref: '#/channels/heartbeats'
  sendHeartbeats:
    action: send
    channel:
      $ref: '#/channels/heartbeats'
