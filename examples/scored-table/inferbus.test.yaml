cases:
  - name: a balance and a date reach the model as their values
    key: {id: 7}
    event: {op: u, after: {id: 7, active: true, balance: "+x4=", joined: 20455}}
    answer: 0.213
    expect:
      input: {balance: -12.50, joined: 2026-01-02}
      emitted: [{topic: customers.scored, key: 7, value: {score: 0.213}}]
  - name: a customer who is not active has no score
    key: {id: 7}
    event: {op: u, after: {id: 7, active: false}}
    expect:
      emitted: [{topic: customers.scored, key: 7, value: null}]
  - name: a deleted customer has no score
    key: {id: 7}
    event: {op: d, before: {id: 7}, after: null}
    expect:
      emitted: [{topic: customers.scored, key: 7, value: null}]
