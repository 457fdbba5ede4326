# A service posts each payment, and finds its score and verdict in the reply.
#
#   stream-outlier run configs/http.yaml
#   curl -d '{"merchant": "m-7", "amount": 42.5, "items": 2}' http://127.0.0.1:9320/
source:
  type: http
  listen: 127.0.0.1:9320
key: merchant
features: [amount, items]
