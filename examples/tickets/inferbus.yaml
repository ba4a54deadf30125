schema_registry: {url: "${REGISTRY:-http://127.0.0.1:8081}"}
models:
  triage:
    function: triage:Triage
    max_batch: 32
    options:
      model: Xenova/all-MiniLM-L6-v2
      teams:
        billing: a payment, an invoice, a charge or a refund
        accounts: logging in, a password or a user's profile
        platform: the service, the API or the site is failing or slow
      urgent: [production is down and nothing works, my account was hacked by someone else]
      urgent_above: 0.45
    source: {topic: support.tickets, format: avro, when: "request.state == 'open'"}
    input: request.text
    emit:
      - {topic: support.scored, value: "merge(request, {triage: output})"}
      - topic: support.urgent
        when: output.urgent
        key: request.customer
        value: "{ticket: request.id, opened: request.opened, team: output.team, urgency: output.urgency}"
        format: avro
        schema: urgent.avsc
