/* main.c - droverd: the pooler of <drover/proxy.h>, with its command line and no hooks. */
#include <drover/proxy.h>

#include <stdio.h>

int main(int argc, char **argv)
{
    drover_proxy *proxy = drover_proxy_new(NULL);
    if (!proxy) {
        (void)fputs("droverd: out of memory\n", stderr);
        return 1;
    }
    int status = drover_proxy_main(proxy, argc, argv);
    drover_proxy_free(proxy);
    return status;
}
