/* A PAM module that shows the prompt in its first argument, and appends the answer to the file in its second.
   It accepts any answer that starts with "right". */
#include <stdio.h>
#include <string.h>

int pam_prompt(void *, int, char **, const char *, ...);

enum { SUCCESS = 0, ECHO_OFF = 1, AUTH_ERR = 7 };

int pam_sm_authenticate(void *pam, int flags, int count, const char **arguments) {
    char *answer = NULL;
    if (pam_prompt(pam, ECHO_OFF, &answer, "%s ", arguments[0]) != SUCCESS || !answer) return AUTH_ERR;
    FILE *log = fopen(arguments[1], "a");
    fprintf(log, "%s\n", answer);
    fclose(log);
    return strncmp(answer, "right", 5) ? AUTH_ERR : SUCCESS;
}

int pam_sm_setcred(void) { return SUCCESS; }
