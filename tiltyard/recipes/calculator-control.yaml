# The control for calculator: the same problems, updates and rates, without the tool.
extend: calculator
task.tools: null
stages.sft.task.data: tiltyard.recipes.calculator_task:demonstrations_without_tool
# Nearly every group fails whole. If those were dropped, the run would end early.
stages.rlvr.policy.min_reward_std: 0
