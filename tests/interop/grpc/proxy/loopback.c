// The proxy and RocketMQ's replication port have no setting for the address that they listen on.
// Preloaded into a JVM, this turns a bind to every IPv4 address into a bind to loopback.

#include <netinet/in.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

int bind(int fd, const struct sockaddr *address, socklen_t length) {
    struct sockaddr_in local;
    if (length == sizeof local && address->sa_family == AF_INET) {
        memcpy(&local, address, sizeof local);
        if (local.sin_addr.s_addr == htonl(INADDR_ANY)) {
            local.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
            address = (const struct sockaddr *)&local;
        }
    }
    return (int)syscall(SYS_bind, fd, address, length);
}
