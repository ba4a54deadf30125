# Keeps a risk score for each active customer. deploy/connect/postgres-source.properties writes the source.
models:
  risk:
    function: risk:score
    max_batch: 64
    source:
      topic: shop.public.customers
      envelope: debezium
      when: request.active
      # These are only needed if the connector writes JSON with no schemas.
      types: {balance: decimal(2), joined: date}
    input: "{balance: request.balance, joined: request.joined}"
    emit:
      - {topic: customers.scored, key: key.id, tombstones: true, value: "{score: output}"}
