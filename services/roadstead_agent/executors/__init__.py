"""The ways of running a job. Each implements `roadstead_agent.executor.Executor`."""
