"""Incidents: what is wrong now, and whether people are being alerted to it.

| Module     | Job                                                                   |
|------------|-----------------------------------------------------------------------|
| `incident` | The stored record of one problem                                      |
| `states`   | The state machine, which is the only code that starts or ends an alert |
| `tracker`  | Decides which incident a finding belongs to, and when each is over    |
| `waste`    | Adds up the tokens and dollars that incidents wasted                  |
"""
