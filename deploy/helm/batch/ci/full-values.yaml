# Every night, from S3 to S3.
name: fraud
input: s3://ledger/payments.csv
output: s3://ledger/scores/$(JOB_NAME).parquet
schedule: 0 2 * * *
extraArgs: [--keep=payment_id, --rate=2000]
existingSecret: s3-credentials
kafkaSecret: {name: fraud-kafka, propertiesKey: client.properties}
ledgerClaim: fraud-ledgers
blockEviction: true
