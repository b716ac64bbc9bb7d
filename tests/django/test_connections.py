"""Connections are renewed between tries as they are between requests, with no code from the user."""

import pytest


@pytest.mark.parametrize(("age", "count"), [(0, 2), (600, 1)])
def test_a_connection_lasts_for_conn_max_age(project, age, count):
    project.configure(CONN_MAX_AGE=age)
    project.run(f"connections_used({count})")


def test_connections_are_closed_with_the_kit(project):
    project.configure(CONN_MAX_AGE=None)
    project.run("no_connection_outlives_a_kit()")


def test_a_health_check_saves_the_try_after_a_drop(project):
    project.configure(CONN_MAX_AGE=None, CONN_HEALTH_CHECKS=True)
    project.run("tries_after_a_drop('succeeded', 'succeeded')")


def test_without_health_checks_a_drop_costs_one_try(project):
    project.configure(CONN_MAX_AGE=None)
    project.run("tries_after_a_drop('succeeded', 'failed', 'succeeded')")


def test_connections_go_back_to_the_pool(project):
    project.configure(OPTIONS={"pool": {"min_size": 1, "max_size": 1}})
    project.run("a_pool_of_one_serves_every_thread_and_hook()")


def test_consumers_share_sixteen_connections(project):
    project.configure(CONN_MAX_AGE=None)
    project.run("busy_consumers_hold_sixteen_connections()")


def test_a_patterns_topics_are_fitted_too(project):
    project.run("a_pattern_keeps_to_its_share_and_renews_its_connections()")


def test_async_handlers_do_not_close_each_others_cursors(project):
    project.run("an_async_handler_keeps_its_cursor_while_others_end()")


@pytest.mark.parametrize("options", [{}, {"pool": {"timeout": 0.01}}], ids=["direct", "pooled"])
def test_a_database_that_is_down_is_an_outage(project, closed_port, options):
    project.configure(PORT=closed_port, OPTIONS=options)
    project.run("an_outage_sets_nothing_aside()")


def test_a_plain_batch_handler_has_its_connection_renewed(project):
    project.configure()
    project.run("a_batch_handler_gets_a_new_connection_after_a_drop()")
