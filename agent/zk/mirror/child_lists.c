#include "child_lists.h"

/* A parent is listed again no sooner than 1 ms for this many children: 100 ms for 20,000. */
#define CHILDREN_PER_MS 200

struct ChildLists {
    ChildListHandlers handlers;
    void *data;
    GQueue lists;
};

typedef struct {
    GList link;
    ChildLists *owner;
    Node *node;
    Timer *timer;
    GBytes *storage;
    const char *const *names;
    size_t count, compared;
    size_t marked; /* children that the list has, and the tree too */
    bool doubted;
} ChildList;

static void child_list_free(ChildList *list)
{
    g_queue_unlink(&list->owner->lists, &list->link);
    g_clear_pointer(&list->storage, g_bytes_unref);
    timer_free(list->timer);
    g_free(list);
}

static void report_if_unmarked(Node *child, void *data)
{
    const ChildList *list = data;
    if (child->list_mark == child->parent->branch->list_mark)
        return;
    /* Left as it is, the mark would match again after the next list. */
    child->list_mark = !child->list_mark;
    list->owner->handlers.unlisted(child, list->doubted, list->owner->data);
}

/* True when the whole list has been compared, or its node has gone. */
static bool compare_slice(ChildList *list)
{
    ChildLists *lists = list->owner;
    Node *node = list->node;
    int64_t end = loop_slice_end();
    while (list->compared < list->count && node_has(node, NODE_PRESENT)) {
        const char *name = list->names[list->compared++];
        Node *child = lists->handlers.listed(node, name, list->doubted, lists->data);
        if (child) {
            child->list_mark = node->branch->list_mark;
            list->marked++;
        }
        if (list->compared % 64 == 0 && loop_slice_is_over(end))
            return false;
    }
    /* A child nearly always leaves by its own watch before the list comes, so the numbers agree. If
     * they agree only because a listed child has left since, that brings another list. */
    if (node_has(node, NODE_PRESENT) && (list->doubted || node_child_count(node) > list->marked))
        node_each_child(node, report_if_unmarked, list);
    return true;
}

static void take_step(void *data)
{
    ChildList *list = data;
    ChildLists *lists = list->owner;
    Node *node = list->node;
    bool comparing = !node_has(node, NODE_COOLING);
    if (comparing && !compare_slice(list)) {
        timer_start(list->timer, 0);
        lists->handlers.yielded(lists->data);
        return;
    }
    node_clear(node, comparing ? NODE_BUSY : NODE_COOLING);
    if (comparing)
        lists->handlers.compared(node, lists->data);
    if (comparing && list->count >= CHILDREN_PER_MS) {
        g_clear_pointer(&list->storage, g_bytes_unref);
        timer_start(list->timer, (int64_t)(list->count / CHILDREN_PER_MS));
        node_set(node, NODE_COOLING);
    } else {
        child_list_free(list);
    }
    lists->handlers.step_ended(node, lists->data);
}

ChildLists *child_lists_new(const ChildListHandlers *handlers, void *data)
{
    ChildLists *lists = g_new(ChildLists, 1);
    *lists = (ChildLists){ .handlers = *handlers, .data = data };
    return lists;
}

void child_lists_free(ChildLists *lists)
{
    while (lists->lists.head)
        child_list_free(lists->lists.head->data);
    g_free(lists);
}

void child_lists_compare(ChildLists *lists, Node *node, const ZkReply *reply, bool keeps_all)
{
    ChildList *list = g_new(ChildList, 1);
    *list = (ChildList){
        .link.data = list,
        .owner = lists,
        .node = node,
        .timer = timer_new(take_step, list),
        .storage = reply->storage ? g_bytes_ref(reply->storage) : NULL,
        .names = reply->children,
        .count = reply->child_count,
        .doubted = node_has(node, NODE_DOUBTS),
    };
    g_queue_push_tail_link(&lists->lists, &list->link);
    Branch *branch = node_branch(node);
    branch->children_zxid = reply->stat.children_zxid;
    /* A deletion adds one to the version and takes one from the count. */
    unsigned creations = (unsigned)reply->stat.children_version + (unsigned)reply->stat.child_count;
    /* With no child made since the last list, the tree has every name of this one. If it has no
     * more, then all that were deleted have left by their own watches, and the two agree. */
    if (keeps_all && !node_has(node, NODE_DOUBTS | NODE_BEHIND) && branch->creations == creations &&
        branch->count == list->count)
        list->compared = list->marked = list->count;
    else
        branch->list_mark = !branch->list_mark;
    branch->creations = creations;
    node_clear(node, NODE_DOUBTS);
    node_set(node, NODE_BUSY);
    take_step(list);
}
