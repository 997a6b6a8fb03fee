"""`use_cassette(run_tools=True)`: the real binary runs against the model's side of recorded runs.

    source ──sources──> runs ──steps──> what the model said ──director──> a scripted model <── the real binary
                          └──────────── compare ────────────────┴──────── watch <── the tap <───────┘

A harness takes part through the `Adapter` that its descriptor names.
"""
