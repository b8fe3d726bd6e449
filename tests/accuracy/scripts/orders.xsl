<xsl:stylesheet version="1.0" xmlns:xsl="http://www.w3.org/1999/XSL/Transform">
  <xsl:template match="/">
    <table>
      <xsl:for-each select="orders/order[price &gt; 100]">
        <xsl:sort select="name"/>
        <row id="{@id}"><xsl:value-of select="concat(translate(name, 'ae', 'AE'), price * 2)"/></row>
      </xsl:for-each>
    </table>
  </xsl:template>
</xsl:stylesheet>
