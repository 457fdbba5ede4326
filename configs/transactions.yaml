# Card payments. In the sample, card c7 is used three times from Brazil at 04:14 on 14 April.
source: {type: file, path: samples/transactions.csv}
time: time
# No key: a card has too few payments for a model of its own. `by` keeps a history for each card,
# and one model judges them all.
features:
  - {field: amount, transforms: [log]}
  - items
  - {field: country, transforms: [{type: rarity, by: card}]}
label: is_fraud  # never scored; `backtest` and `tune` judge by it
preset: transactions
