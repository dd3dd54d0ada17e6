# A mixture of MLP experts, plugged in as a layer of your own would be.
name: moe
_target_: oqc.MixtureOfExperts

match: true  # all experts' parameters; macs matches the work of those that a token visits
experts: 4
top: 2  # experts for each token
balance: 0.01  # the weight of the auxiliary loss
init: fan_in
