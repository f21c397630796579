"""Judges the jobs that Kubeflow's own operators run, so that every view can show them.

Those operators store no cause, so it is worked out on each look, by the lifecycle's own rules, from
what is left in the cluster: pods, events and logs. Nothing here is stored, and nothing does I/O.
`judgement.py` is the way in.
"""
