#include "api/http/server/budget.h"

static void test_shared_bytes_count_until_their_last_reply_is_sent(void)
{
    Budget *budget = budget_new();
    g_autoptr(GBytes) list = g_bytes_new_take(g_malloc0(1000), 1000);
    Charge first = { 0 }, second = { 0 };
    budget_charge(budget, &first, &first, 10, list);
    budget_charge(budget, &second, &second, 20, list);
    g_assert_cmpuint(budget_used(budget), ==, 1030);

    budget_release(budget, &first);
    budget_release(budget, &first);
    g_assert_cmpuint(budget_used(budget), ==, 1020);
    budget_release(budget, &second);
    g_assert_cmpuint(budget_used(budget), ==, 0);
    budget_free(budget);
}

static void test_a_reply_that_moves_on_becomes_the_newest(void)
{
    Budget *budget = budget_new();
    Charge moving = { 0 }, stalled = { 0 };
    budget_charge(budget, &moving, &moving, 10, NULL);
    budget_charge(budget, &stalled, &stalled, 20, NULL);
    budget_charge(budget, &moving, &moving, 5, NULL);
    g_assert_true(budget_owners(budget)->data == &stalled);
    g_assert_cmpuint(budget_used(budget), ==, 25);
    budget_free(budget);
}

static void test_one_huge_reply_does_not_spend_the_budget(void)
{
    Budget *budget = budget_new();
    Charge huge = { 0 };
    budget_charge(budget, &huge, &huge, 2 * BUDGET_BYTES, NULL);
    g_assert_cmpuint(budget_used(budget), <, BUDGET_BYTES);
    budget_free(budget);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/budget/shared", test_shared_bytes_count_until_their_last_reply_is_sent);
    g_test_add_func("/budget/order", test_a_reply_that_moves_on_becomes_the_newest);
    g_test_add_func("/budget/huge", test_one_huge_reply_does_not_spend_the_budget);
    return g_test_run();
}
