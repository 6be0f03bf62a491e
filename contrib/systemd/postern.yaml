# The service's user is made at each start, so keep this file readable by all.
allow:
  - example.com

listen: 127.0.0.1:8877
admin: 127.0.0.1:9877 # /healthz and /metrics

# To serve other machines, listen on their network and name them:
# listen: 192.0.2.10:8877
# allow_client: [192.0.2.0/24]

# Denials go to the journal. To record every connection too (rotate the file
# with copytruncate):
# log: /var/log/postern/postern.jsonl
