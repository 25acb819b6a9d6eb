"""What a person should see of a run, decided once for the command and for every protocol.

`Presenter` turns a run's events into the updates that `updates` defines. An edge only gives each a form.
"""
