/* Finds and kills the members of a job. Linux lists descendants only through each process's parent
 * in /proc, so this reads all of /proc. It never calls malloc(), so the watchdog may use it. */
#include "watchdog.h"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define PID_LIMIT (4 * 1024 * 1024) /* the kernel's PID_MAX_LIMIT */
#define LONGEST_PAUSE_MS 100

/* One pass through /proc, which lists processes by rising id. */
typedef struct {
    const ProcessJob *job;
    ProcessScope scope;
    pid_t root;      /* members descend from it */
    uint64_t since;  /* and are no older than this */
    bool *is_member; /* by id, as far as the pass has come */
    JobVisitor visit;
    void *data;
} JobScan;

/* The fields of /proc/PID/stat, as proc(5) numbers them. */
enum {
    STAT_STATE = 3,
    STAT_PARENT = 4,
    STAT_GROUP = 5,
    STAT_STARTED = 22
};

static bool read_process(pid_t pid, JobMember *process)
{
    char path[32], text[1024] = "";
    (void)snprintf(path, sizeof path, "/proc/%d/stat", pid);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t length = read(fd, text, sizeof text - 1);
    close(fd);

    /* The second field is the name, in brackets. It may itself hold brackets and spaces. */
    const char *fields[STAT_STARTED + 1], *at = length > 0 ? strrchr(text, ')') : NULL;
    for (int number = STAT_STATE; number <= STAT_STARTED; number++) {
        at = at ? strchr(at, ' ') : NULL;
        if (!at)
            return false;
        fields[number] = ++at;
    }
    *process = (JobMember){
        .pid = pid,
        .parent = (pid_t)strtol(fields[STAT_PARENT], NULL, 10),
        .group = (pid_t)strtol(fields[STAT_GROUP], NULL, 10),
        .state = *fields[STAT_STATE],
        .started = strtoull(fields[STAT_STARTED], NULL, 10),
    };
    return true;
}

static bool is_member(const JobScan *scan, JobMember process)
{
    /* Once ids have wrapped around, a parent can lie ahead of the pass. */
    pid_t reached = process.pid;
    while (process.started >= scan->since) {
        if (process.parent == scan->root || scan->is_member[process.parent])
            return true;
        if (process.parent < reached || !read_process(process.parent, &process))
            break;
    }
    return false;
}

static bool scan_entry(JobScan *scan, const char *name)
{
    pid_t pid = (pid_t)strtol(name, NULL, 10);
    JobMember process;
    if (pid == 0 || !read_process(pid, &process) || !is_member(scan, process))
        return false;
    scan->is_member[pid] = true;
    bool in_group = process.group == scan->job->group || process.group == scan->job->program;
    return (in_group || scan->scope == PROCESS_JOB) && scan->visit(&process, scan->data);
}

/* The /proc of another PID namespace has ids that mean other processes to us. */
static bool proc_is_ours(void)
{
    char self[16] = "";
    return readlink("/proc/self", self, sizeof self - 1) > 0 && strtol(self, NULL, 10) == getpid();
}

static bool scan_processes(JobScan *scan)
{
    /* Only the pages that are written take up memory. */
    scan->is_member =
        mmap(NULL, PID_LIMIT, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (scan->is_member == MAP_FAILED)
        return false;

    bool any = false;
    int proc = open("/proc", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    _Alignas(struct dirent64) char entries[4096];
    for (ssize_t length; (length = getdents64(proc, entries, sizeof entries)) > 0;) {
        for (ssize_t offset = 0; offset < length;) {
            const struct dirent64 *entry = (const void *)(entries + offset);
            if (scan_entry(scan, entry->d_name))
                any = true;
            offset += entry->d_reclen;
        }
    }
    close(proc);
    munmap(scan->is_member, PID_LIMIT);
    return any;
}

bool job_visit(const ProcessJob *job, ProcessScope scope, JobVisitor visit, void *data)
{
    JobScan scan = { job, scope, .root = job->watchdog, .visit = visit, .data = data };
    return proc_is_ours() && scan_processes(&scan);
}

/* Returns whether another pass is needed. */
static bool kill_member(const JobMember *member, void *data)
{
    const JobScan *scan = data;
    bool killed = kill(member->pid, SIGKILL) == 0;
    if (scan->scope != PROCESS_JOB)
        return killed && member->state != 'Z';

    /* A group is signalled in one step, so that no fork in it can get ahead of us. */
    kill(-member->pid, SIGKILL);
    waitpid(member->pid, NULL, WNOHANG);
    return true;
}

/* A member that forks during a pass may be missed. But every member descends from a child of ours,
 * and that child stays listed until we reap it. So a pass that finds nobody proves the job dead. */
void job_kill(const ProcessJob *job, ProcessScope scope)
{
    JobMember watchdog;
    if (!proc_is_ours() || !read_process(job->watchdog, &watchdog))
        return;
    /* Older children of ours were inherited through exec, as from a shell's >(logger). */
    JobScan scan = { job, scope, .root = getpid(), .since = watchdog.started,
                     .visit = kill_member };
    scan.data = &scan;
    for (unsigned pass = 0; scan_processes(&scan); pass++)
        poll(NULL, 0, (int)MIN(pass, LONGEST_PAUSE_MS));
}
