cases:
  - name: a ticket gets its team
    event: {subject: Refund, text: I paid twice., tags: [card, urgent]}
    answer: {team: billing}
    expect:
      emitted:
        - topic: support.sorted
          value: {subject: Refund, text: I paid twice., tags: [card, urgent], team: billing}
  - name: a ticket with no text is not sent to the model
    event: {subject: Refund}
    expect: {input: null, error: "`request` has no field `text`"}
  - name: a team that we do not have is an error
    event: {subject: Hello, text: "Who are you?"}
    answer: {team: sales}
    expect: {error: does not fit prompt.schema, emitted: []}
