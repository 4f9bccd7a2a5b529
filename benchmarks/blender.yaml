# Two frames from each of many scenes, all for testing.
sequences: 100
seed: 7
test_share: 1
motion: {moves: [2, 2], seconds_per_move: [1, 1], distance_m: [0.3, 0.6]}
