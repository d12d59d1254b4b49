"""When to ask a model whether a run is stuck, and how far to believe its answer. `judge/opinion` does the asking.

| Module     | Job                                                                    |
|------------|------------------------------------------------------------------------|
| `messages` | The request that the engine makes, and the opinion that comes back     |
| `schedule` | When a run or a series is due for a check, and when stuck is confirmed |
| `runs`     | What an opinion does to its run: an alert, a resolution or patience    |

The engine never waits for an answer. One that is late, or never comes, leaves the rules as they would have been.
"""
