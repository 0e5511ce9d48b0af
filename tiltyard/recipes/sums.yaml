# SmolLM2-135M-Instruct learns by srl to do in its thought the working that the expert leaves out.
extend: srl
task:
  data: tiltyard.recipes.sums_task:problems
  reward: exact
  answer: 'y = (\d+)'
  system: Give the next value.
  stepwise: true
  max_turns: 2
  step_prompt:
    - {role: user, content: "x = 4 + 7 + 2\ny = x + 5 + 1\n"}
    - {role: assistant, content: "<think> 4 + 7 = 11, 11 + 2 = 13</think> x = 13"}
    - {role: user, content: "x = 3 + 1 + 5\ny = x + 8 + 6\nx = 9\n"}
    - {role: assistant, content: "<think> 9 + 8 = 17, 17 + 6 = 23</think> y = 23"}
    - {role: user, content: "{problem}\n{steps}"}
policy:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  max_new_tokens: 34
  temperature: 0.8
  refills: 0
eval:
  every: null
stop:
  updates: 60
