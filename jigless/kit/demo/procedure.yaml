version: 1
steps:
- part: base
  instruction: Lay the base on the bench, pegs up.
  assembly_from_part:
  - [1.0, 0.0, 0.0, 0.0]
  - [0.0, 1.0, 0.0, 0.0]
  - [0.0, 0.0, 1.0, 0.0]
  - [0.0, 0.0, 0.0, 1.0]
- part: battery
  instruction: Fit the battery with its cut corner away from the notch.
  assembly_from_part:
  - [1.0, 0.0, 0.0, -0.021]
  - [0.0, 1.0, 0.0, 0.0]
  - [0.0, 0.0, 1.0, 0.006]
  - [0.0, 0.0, 0.0, 1.0]
- part: post
  instruction: Stand a post on the next corner peg.
  assembly_from_part:
  - [1.0, 0.0, 0.0, -0.055]
  - [0.0, 1.0, 0.0, -0.034]
  - [0.0, 0.0, 1.0, 0.029]
  - [0.0, 0.0, 0.0, 1.0]
- part: post
  instruction: Stand a post on the next corner peg.
  assembly_from_part:
  - [1.0, 0.0, 0.0, 0.013]
  - [0.0, 1.0, 0.0, -0.034]
  - [0.0, 0.0, 1.0, 0.029]
  - [0.0, 0.0, 0.0, 1.0]
- part: post
  instruction: Stand a post on the next corner peg.
  assembly_from_part:
  - [1.0, 0.0, 0.0, 0.013]
  - [0.0, 1.0, 0.0, 0.034]
  - [0.0, 0.0, 1.0, 0.029]
  - [0.0, 0.0, 0.0, 1.0]
- part: post
  instruction: Stand a post on the next corner peg.
  assembly_from_part:
  - [1.0, 0.0, 0.0, -0.055]
  - [0.0, 1.0, 0.0, 0.034]
  - [0.0, 0.0, 1.0, 0.029]
  - [0.0, 0.0, 0.0, 1.0]
- part: star_tracker
  instruction: Fit the star tracker, looking outwards.
  assembly_from_part:
  - [1.0, 0.0, 0.0, 0.042]
  - [0.0, 1.0, 0.0, 0.0]
  - [0.0, 0.0, 1.0, 0.006]
  - [0.0, 0.0, 0.0, 1.0]
- part: lens_bracket
  instruction: Fit the bracket with the round window, opposite the notch.
  assembly_from_part:
  - [1.0, 0.0, 0.0, 0.044]
  - [0.0, 1.0, 0.0, 0.033]
  - [0.0, 0.0, 1.0, 0.006]
  - [0.0, 0.0, 0.0, 1.0]
- part: cable_bracket
  instruction: Fit the bracket with two slots, on the notch's side.
  assembly_from_part:
  - [-1.0, 0.0, 0.0, 0.044]
  - [0.0, -1.0, 0.0, -0.033]
  - [0.0, 0.0, 1.0, 0.006]
  - [0.0, 0.0, 0.0, 1.0]
- part: deck
  instruction: Lower the deck onto the posts, its slot towards the star tracker.
  assembly_from_part:
  - [1.0, 0.0, 0.0, -0.021]
  - [0.0, 1.0, 0.0, 0.0]
  - [0.0, 0.0, 1.0, 0.052]
  - [0.0, 0.0, 0.0, 1.0]
- part: wheel
  instruction: Seat the wheel's shaft in the deck.
  assembly_from_part:
  - [1.0, 0.0, 0.0, -0.033]
  - [0.0, 1.0, 0.0, 0.0]
  - [0.0, 0.0, 1.0, 0.057]
  - [0.0, 0.0, 0.0, 1.0]
