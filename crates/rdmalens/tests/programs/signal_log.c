/* Appends a line to the file `log` for each signal that it gets, with any value that came with it.
 * The first line is its process id. SIGPWR ends it. The argument `stops` leaves SIGTSTP its default
 * action, and `leaves` moves it to a process group of its own. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int count, char **words) {
    const char *mode = count > 1 ? words[1] : "";
    sigset_t wanted;
    sigfillset(&wanted);
    if (!strcmp(mode, "stops")) sigdelset(&wanted, SIGTSTP);
    if (!strcmp(mode, "leaves")) setpgid(0, 0);
    sigprocmask(SIG_SETMASK, &wanted, NULL);
    int log = open("log", O_WRONLY | O_CREAT | O_APPEND, 0600);
    dprintf(log, "%d\n", getpid());
    for (;;) {
        siginfo_t info;
        int number = sigwaitinfo(&wanted, &info);
        if (number == SIGPWR) return 7;
        if (number < 0) continue;
        if (info.si_code == SI_QUEUE) dprintf(log, "%d=%d\n", number, info.si_value.sival_int);
        else dprintf(log, "%d\n", number);
    }
}
